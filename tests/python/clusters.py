"""Asking a server that runs on a host of bench/hosts.py."""

import json


def completion(prompt, tokens, **more):
    return {
        "prompt": prompt,
        "max_tokens": tokens,
        "temperature": 0,
        "ignore_eos": True,
        "logprobs": 0,
        **more,
    }


def tokens_of(host, url, prompt, count):
    with host.request(f"{url}/v1/completions", completion(prompt, count)) as response:
        return json.load(response)["choices"][0]["logprobs"]["tokens"]


def streamed_tokens(host, url, prompt, count):
    with host.request(f"{url}/v1/completions", completion(prompt, count, stream=True)) as response:
        for line in response:
            if line.startswith(b"data: {"):
                yield from (json.loads(line[6:])["choices"][0]["logprobs"] or {}).get("tokens", [])


def layers_served(host, url):
    with host.request(f"{url}/cluster") as response:
        return {node["id"]: node["layers"] for node in json.load(response)["nodes"]}
