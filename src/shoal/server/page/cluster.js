// The machines behind a server, above its chat.
async function showCluster() {
  try {
    const {state, nodes} = await (await call("cluster")).json();
    if (!nodes?.length) return;
    $("#cluster").hidden = false;
    $("#cluster summary").textContent = `Cluster: ${state}`;
    const card = (node) => nodeCard(node, layerCountOf(nodes), node.address === null && "this server");
    patch($("#nodes"), byLayers(nodes).map(card));
  } catch (error) {
    $("#cluster summary").textContent = `Cluster: ${error.message}`;
  }
}
