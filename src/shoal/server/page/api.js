// Talking to the server. The API key lives in its field, and nowhere else.
class KeyRefused extends Error {}

// Throws the server's message for any status but success.
async function call(path, options = {}) {
  const key = $("#key").value.trim();
  const headers = {"Content-Type": "application/json", ...(key && {Authorization: `Bearer ${key}`})};
  const response = await fetch(path, {...options, headers}).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    throw new KeyRefused(key ? "That API key is wrong." : "This server needs its API key.");
  }
  const body = await response.json().catch(() => null);  // a proxy's errors are not JSON
  throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
}

// The chunks of a streamed chat completion. Throws for an error among them, and if they break off.
async function* completionChunks(request, signal) {
  const body = JSON.stringify({...request, stream: true, stream_options: {include_usage: true}});
  const response = await call("v1/chat/completions", {method: "POST", body, signal});
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ;) {
    const {done, value} = await reader.read().catch(() => ({done: true}));
    signal.throwIfAborted();
    if (done) throw new Error("The connection closed before the answer ended.");
    const lines = (pending + value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
