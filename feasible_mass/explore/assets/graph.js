
function shape(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function stateShape({ kind, label, x, y, width }) {
  if (!label) return shape("circle", { cx: x, cy: y, r: 2.5 });
  const box = shape("rect", { x, y: y - 13, width, height: 26, rx: kind === "text" ? 4 : 13 });
  return shape("g", { class: kind }, box, shape("text", { x: x + width / 2, y: y + 4 }, label));
}

class GraphView {
  constructor(svg) {
    this.svg = svg;
    this.layer = svg.firstElementChild;
    this.draw(null);
    svg.addEventListener("pointerdown", (event) => svg.setPointerCapture(event.pointerId));
    svg.addEventListener("pointermove", (event) => event.buttons && this.pan(event.movementX, event.movementY));
    svg.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // the wheel alone scrolls the page
      const box = svg.getBoundingClientRect();
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY / 500), event.clientX - box.left, event.clientY - box.top);
    });
    svg.addEventListener("keydown", (event) => {
      const move = { ArrowLeft: [40, 0], ArrowRight: [-40, 0], ArrowUp: [0, 40], ArrowDown: [0, -40] }[event.key];
      if (!move) return;
      event.preventDefault();
      this.pan(...move);
    });
  }

  draw(graph) {
    this.states = graph?.states ?? [];
    this.shapes = this.states.map(stateShape);
    this.layer.replaceChildren(...(graph?.edges ?? []).map((d) => shape("path", { d })), ...this.shapes);
    this.fit(0.8);
  }

  // A graph that would need a scale below `smallest` is shown from its start instead.
  fit(smallest = 0) {
    const { x, y, width, height } = this.layer.getBBox();
    const [wide, high] = [this.svg.clientWidth, this.svg.clientHeight];
    this.scale = Math.max(smallest, Math.min(1.25, (wide - 32) / width, (high - 32) / height));
    this.x = Math.max(16, (wide - this.scale * width) / 2) - this.scale * x;
    this.y = Math.max(16, (high - this.scale * height) / 2) - this.scale * y;
    this.pan(0, 0);
  }

  pan(right, down) {
    this.x += right;
    this.y += down;
    this.layer.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
  }

  zoom(factor, x = this.svg.clientWidth / 2, y = this.svg.clientHeight / 2) {
    const change = Math.min(Math.max(this.scale * factor, 0.02), 4) / this.scale;
    this.scale *= change;
    this.pan((x - this.x) * (1 - change), (y - this.y) * (1 - change));
  }

  light(numbers) {
    this.shapes.forEach((each, number) => each.classList.toggle("lit", numbers.includes(number)));
    const state = this.states[numbers.at(-1)];
    if (!state) return;
    const [wide, high] = [this.svg.clientWidth, this.svg.clientHeight];
    const [x, y] = [this.x + this.scale * (state.x + state.width / 2), this.y + this.scale * state.y];
    this.pan(x < 30 || x > wide - 30 ? wide / 2 - x : 0, y < 16 || y > high - 16 ? high / 2 - y : 0);
  }
}
