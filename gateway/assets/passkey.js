// Runs the WebAuthn ceremony that a form describes, and posts the result with that form.

/** @param {string} text */
const decode = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));

/** @param {ArrayBuffer} bytes */
const encode = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** @param {{id: string}} described */
const withBinaryId = (described) => ({ ...described, id: decode(described.id) });

/**
 * @param {HTMLFormElement} form
 * @returns {Promise<object>} the credential, as JSON
 */
async function ceremony(form) {
  const { publicKey } = JSON.parse(form.dataset.options ?? "");
  publicKey.challenge = decode(publicKey.challenge);
  publicKey.user &&= withBinaryId(publicKey.user);
  publicKey.allowCredentials &&= publicKey.allowCredentials.map(withBinaryId);
  publicKey.excludeCredentials &&= publicKey.excludeCredentials.map(withBinaryId);

  const kind = form.dataset.passkey === "create" ? "create" : "get";
  const credential = await navigator.credentials[kind]({ publicKey });
  if (!(credential instanceof PublicKeyCredential)) throw new Error("no credential");
  const parts = ["clientDataJSON", "attestationObject", "authenticatorData", "signature", "userHandle"]
    .map((name) => [name, Reflect.get(credential.response, name)])
    .filter(([, bytes]) => bytes)
    .map(([name, bytes]) => [name, encode(bytes)]);
  return { id: credential.id, rawId: credential.id, type: credential.type, response: Object.fromEntries(parts) };
}

/**
 * @param {string} id
 * @param {boolean} shown
 */
const show = (id, shown) => document.getElementById(id)?.toggleAttribute("hidden", !shown);

/** @param {boolean} enabled */
function enableButtons(enabled) {
  document.body.ariaBusy = String(!enabled);
  for (const button of document.querySelectorAll("form[data-passkey] button")) {
    button.toggleAttribute("disabled", !enabled);
  }
}

/** @param {HTMLFormElement} form */
async function sign(form) {
  enableButtons(false);
  show("passkey-failed", false);
  try {
    const credential = JSON.stringify(await ceremony(form));
    form.querySelector("[name=credential]")?.setAttribute("value", credential);
    form.submit();
  } catch {
    show("passkey-failed", true);
    enableButtons(true);
    form.querySelector("button")?.focus();
  }
}

if ("PublicKeyCredential" in window && window.PublicKeyCredential) {
  for (const form of Array.from(document.forms).filter((form) => form.dataset.passkey)) {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (document.body.ariaBusy !== "true") void sign(form);
    });
  }
  enableButtons(true);
  // Going back restores the page as it was left, with its buttons off.
  addEventListener("pageshow", () => enableButtons(true));
} else {
  document.querySelector("#no-passkeys a")?.setAttribute("href", location.href);
  show("no-passkeys", true);
}
