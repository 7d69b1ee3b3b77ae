// A card for each machine of a cluster, whose bar marks its layers among the model's.
function nodeCard(node, layerCount) {
  const [first, last] = node.layers ?? [0, -1];
  const giga = (value) => (value / 1e9).toFixed(value < 1e9 ? 2 : 1);
  const style = `margin-left: ${100 * first / layerCount}%; width: ${100 * (last + 1 - first) / layerCount}%`;
  return div(node.layers ? "node" : "node idle", [
    element("b", {}, [node.id]),
    node.layers ? ` · layers ${first}–${last}` : " · no layers",
    div("track", [element("div", {class: "held", style})]),
    div("", [`${node.cores} ${node.cores === 1 ? "core" : "cores"} · ${giga(node.free_bytes)} GB`]),
    div("", [`${node.gflops.toFixed(0)} GFLOP/s · ${giga(node.memory_bytes_per_second)} GB/s`]),
    div("", [node.address === null ? "this server"
      : `${giga(8 * node.link_bytes_per_second)} Gbit/s · ${(1000 * node.latency_seconds).toFixed(2)} ms`]),
  ]);
}

async function showCluster() {
  try {
    const {state, nodes} = await (await call("cluster")).json();
    if (!nodes?.length) return;
    $("#cluster").hidden = false;
    $("#cluster summary").textContent = `Cluster: ${state}`;
    const layerCount = Math.max(1, ...nodes.map(({layers}) => (layers ? layers[1] + 1 : 0)));
    const place = ({layers}) => (layers ? layers[0] : layerCount);
    patch($("#nodes"), nodes.sort((a, b) => place(a) - place(b)).map((node) => nodeCard(node, layerCount)));
  } catch (error) {
    $("#cluster summary").textContent = `Cluster: ${error.message}`;
  }
}
