// All that the reader has chosen is kept in the address, so a link, a reload and Back restore it.

function readAddress() {
  const entries = [...new URLSearchParams(location.hash.slice(1))];
  // A cell's bare name, as in #c25_d5, links to that cell.
  return Object.fromEntries(entries.map(([key, value]) => (!value && /^c\d+_d\d+$/.test(key) ? ["cell", key] : [key, value])));
}

function addressWith(changes) {
  const entries = Object.entries({ ...readAddress(), ...changes });
  return `#${new URLSearchParams(entries.filter(([, value]) => value))}`;
}

// A view is drawn afresh, so the control that was used is found again by its id, and kept where it was on the screen.
function go(changes, control, { replace = false } = {}) {
  const address = addressWith(changes);
  if (address === (location.hash || "#")) return;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  const top = control.getBoundingClientRect().top;
  showPage();
  const again = control.isConnected ? control : byId(control.id);
  again.focus({ preventScroll: true });
  scrollBy(0, again.getBoundingClientRect().top - top);
}

function button(id, changes, attributes, ...label) {
  return make("button", { id, click: (event) => go(changes, event.currentTarget), ...attributes }, label);
}

// One button for each value that `key` can have in the address. `options` pairs each value with its label.
function switcher(key, title, options, chosen) {
  const buttons = options.map(([value, label], place) =>
    button(`${key}-${place}`, { [key]: value }, { "aria-pressed": String(value === chosen) }, label),
  );
  return make("div", { class: "switcher", role: "group", "aria-label": title }, buttons);
}

// The address may be old or mistyped, and then the fallback is shown.
const oneOf = (values, wanted, fallback = values[0]) => (values.includes(wanted) ? wanted : fallback);
