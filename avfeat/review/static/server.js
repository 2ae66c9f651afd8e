// Talking to the server. Every address is relative, so it carries the token that is in the page's own.

export function address(route, parameters = {}) {
  return `${route}?${new URLSearchParams(parameters)}`;
}

async function request(url, options) {
  let response;
  try {
    response = await fetch(url, options);
  } catch {
    throw new Error("avfeat is not answering. Run `avfeat review` again and open its new address; your marks are saved.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export function get(route, parameters) {
  return request(address(route, parameters));
}

export function post(route, body = {}) {
  return request(route, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}

export function thumbnailAddress({ video, start, end }) {
  return address("thumbnail", { video, seconds: ((start + end) / 2).toFixed(3) });
}
