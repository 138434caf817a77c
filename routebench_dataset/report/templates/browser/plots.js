// Two small plots in SVG, on axes that reach as far on either side of zero.

const PLOT = { width: 240, height: 190, left: 42, right: 232, top: 8, bottom: 156 };

const draw = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// The first multiple of a half that no value passes.
const reachOf = (values) => Math.ceil(2 * Math.max(0.5, ...values.flat().map(Math.abs))) / 2;
const across = (share) => PLOT.left + share * (PLOT.right - PLOT.left);
const up = (value, reach) => PLOT.bottom - (0.5 + value / reach / 2) * (PLOT.bottom - PLOT.top);

// `xTicks` pairs a share of the width with its label.
function plot({ description, xLabel, yLabel, reach }, xTicks, marks) {
  const { width, height, left, right, bottom } = PLOT;
  return draw(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description },
    [-reach, 0, reach].map((tick) => [
      draw("line", { x1: left, x2: right, y1: up(tick, reach), y2: up(tick, reach) }),
      draw("text", { x: left - 4, y: up(tick, reach) + 4, class: "end" }, String(tick)),
    ]),
    xTicks.map(([share, label]) => draw("text", { x: across(share), y: bottom + 15 }, String(label))),
    draw("text", { x: across(0.5), y: height - 4 }, xLabel),
    draw("text", { x: -up(0, reach), y: 11, transform: "rotate(-90)" }, yLabel),
    marks,
  );
}

function barPlot(values, axes) {
  const step = 1 / values.length;
  const width = 0.7 * (across(step) - across(0));
  const bars = values.map((value, place) => {
    const [tip, zero] = [up(value, axes.reach), up(0, axes.reach)];
    const x = across((place + 0.5) * step) - width / 2;
    return draw("rect", { x, y: Math.min(tip, zero), width, height: Math.abs(tip - zero) });
  });
  return plot(axes, [[step / 2, 1], [1 - step / 2, values.length]], bars);
}

// A point on the dashed diagonal is predicted exactly.
function scatterPlot(xs, ys, axes, { ringFirst = false } = {}) {
  const { reach } = axes;
  const at = (place) => ({ cx: across(0.5 + xs[place] / reach / 2), cy: up(ys[place], reach) });
  const marks = [
    draw("line", { class: "diagonal", x1: PLOT.left, y1: PLOT.bottom, x2: PLOT.right, y2: PLOT.top }),
    xs.map((_, place) => draw("circle", { ...at(place), r: 3 })),
    ringFirst && draw("circle", { ...at(0), r: 6.5, class: "ring" }),
  ];
  return plot(axes, [[0, -reach], [0.5, 0], [1, reach]], marks);
}

const figure = (className, image, ...caption) => make("figure", { class: className }, make("figcaption", {}, caption), image);
