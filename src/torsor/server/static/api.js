// Calls the server. URLs are relative, so the page also works under a proxy's path prefix.

const TOKEN_KEY = "torsor.token";

export const saveToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

/** Send a request, as a POST if it has a `body`. A failure throws an Error with the server's message. */
export async function sendRequest(url, body, signal) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), "Content-Type": "application/json" };
  let response;
  try {
    response = await fetch(url, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  } catch (cause) {
    throw new Error("The server did not respond. Check that torsor serve is running.", { cause });
  }
  if (response.ok) return response;
  const { detail, suggestions } = await response.json().catch(() => ({}));
  const error = new Error(detail ?? `The server returned ${response.status}.`);
  throw Object.assign(error, { status: response.status, suggestions });
}

export const getJson = async (path, parameters, signal) =>
  (await sendRequest(`${path}?${new URLSearchParams(parameters)}`, undefined, signal)).json();

export const postJson = async (path, body, signal) => (await sendRequest(path, body, signal)).json();
