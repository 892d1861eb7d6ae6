from dataclasses import replace

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

from feasible_mass.data.synthetic import generate
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.training import trainer as trainer_module
from feasible_mass.training.rows import training_row
from feasible_mass.training.trainer import TargetTrainer
from tests.tiny import tiny_model, tiny_tokenizer


def trained(trainer_class, folder, batch_size, examples=None, checkpointing=False):
    call_format = CallFormat.of(tiny_tokenizer("smollm2"))
    call_format.tokenizer.pad_token_id = call_format.stop_ids[0]  # as in SmolLM2
    arguments = SFTConfig(
        folder,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=checkpointing,
        optim="sgd",
        learning_rate=0.1,
        max_grad_norm=0,
        max_steps=2,
        per_device_train_batch_size=batch_size,
        gradient_accumulation_steps=4 // batch_size,
        save_strategy="no",
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    trainer = trainer_class(
        tiny_model("llama", call_format.tokenizer),
        arguments,
        train_dataset=Dataset.from_list(
            [training_row(e, call_format) for e in examples or generate("test")[:4]]
        ),
        processing_class=call_format.tokenizer,
        peft_config=LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    return trainer.train().training_loss, trainer.model.state_dict()


@pytest.mark.parametrize("batch_size", [1, 2])
def test_loss_and_updates_are_stock_trls_under_padding_and_accumulation(tmp_path, batch_size):
    loss, weights = trained(TargetTrainer, tmp_path, batch_size)
    stock_loss, stock_weights = trained(SFTTrainer, tmp_path, 4)
    assert loss == pytest.approx(stock_loss, rel=1e-5)
    torch.testing.assert_close(weights, stock_weights)


@pytest.mark.parametrize(("batch_size", "checkpointing"), [(1, False), (4, False), (1, True)])
def test_rows_with_the_same_tools_get_stock_trls_updates(
    tmp_path, monkeypatch, batch_size, checkpointing
):
    examples = generate("test")[:4]
    examples = [replace(each, tools=examples[0].tools) for each in examples]
    monkeypatch.setattr(trainer_module, "target_logits", lambda *_: pytest.fail("a row ran alone"))
    loss, weights = trained(TargetTrainer, tmp_path, batch_size, examples, checkpointing)
    stock_loss, stock_weights = trained(SFTTrainer, tmp_path, 4, examples)
    assert loss == pytest.approx(stock_loss, rel=1e-5)
    torch.testing.assert_close(weights, stock_weights)
