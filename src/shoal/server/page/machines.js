// A cluster's machines, as both pages draw them. A figure that is not known is null.
const fixed = (value, digits) => value?.toFixed(digits) ?? "?";
const giga = (value) => (value === null ? "?" : fixed(value / 1e9, value < 1e9 ? 2 : 1));
const counted = (count, noun) => `${count ?? "?"} ${noun}${count === 1 ? "" : "s"}`;

function linkSpeed(bytesPerSecond) {
  if (bytesPerSecond === null) return "?";
  const megabits = 8 * bytesPerSecond / 1e6;
  if (megabits < 999.5) return `${Number(megabits.toPrecision(3))} Mbit/s`;
  return `${fixed(megabits / 1000, 1)} Gbit/s`;
}
const linkDelay = (seconds) => (seconds === null ? "?" : `${fixed(1000 * seconds, 2)} ms`);

const layerCountOf = (nodes) => Math.max(1, ...nodes.map(({layers}) => (layers ? layers[1] + 1 : 0)));
const layerRange = ([first, last]) => (first === last ? `layer ${first}` : `layers ${first}–${last}`);

function byLayers(nodes) {
  const place = ({layers}) => (layers ? layers[0] : Number.MAX_SAFE_INTEGER);
  return [...nodes].sort((a, b) => place(a) - place(b));
}

// A bar that is filled between two shares of its length.
function track(from, to) {
  const style = `margin-left: ${100 * from}%; width: ${100 * (Math.min(1, to) - from)}%`;
  return div("track", [element("div", {class: "held", style})]);
}
const layerTrack = ({layers}, count) =>
  (layers ? track(layers[0] / count, (layers[1] + 1) / count) : track(0, 0));

// The bar marks its layers among the model's. `place` stands in for the link to it, and `more` goes below.
function nodeCard(node, layerCount, place, more = []) {
  const engine = (node.device ?? "cpu") === "cpu" ? counted(node.cores, "core") : node.device;
  return div(node.layers ? "node" : "node idle", [
    element("b", {}, [node.id]),
    ` · ${node.layers ? layerRange(node.layers) : "no layers"}`,
    layerTrack(node, layerCount),
    div("", [`${engine} · ${giga(node.free_bytes)} GB`]),
    div("", [`${fixed(node.gflops, 0)} GFLOP/s · ${giga(node.memory_bytes_per_second)} GB/s`]),
    div("", [place || `${linkSpeed(node.link_bytes_per_second)} · ${linkDelay(node.latency_seconds)}`]),
    ...more,
  ]);
}
