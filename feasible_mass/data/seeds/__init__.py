"""`draft --seeds`: grows a few labelled requests into a training set.

`templates` finds where a request states each value, `values` draws others, `wording` varies the
words around them, `dialogues` derives conversations, and `growth` puts these together. `teacher`
has a model write further seeds, and `review` turns a server's log into some.
"""
