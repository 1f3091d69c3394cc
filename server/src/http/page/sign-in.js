// The form for a server that has passwords.

import { h, submitted } from "./dom.js";
import { field } from "./parts.js";

/**
 * @param {(credentials: {user: string, password: string}) => void} signIn
 * @param {boolean} wasRefused
 */
export function drawSignIn(signIn, wasRefused) {
  const onsubmit = submitted(({ user, password }) => signIn({ user, password }));
  const user = { name: "user", value: "default", autocomplete: "username", autocapitalize: "off" };
  const password = { name: "password", type: "password", autocomplete: "current-password" };
  return h(
    "form.card.sign-in",
    // Should it ever be submitted natively, the password stays out of the address.
    { "data-key": "sign-in", method: "post", onsubmit },
    h("h1", {}, "Sign in"),
    h("p.faint", {}, "With the same user and password as any client of this server."),
    !isSecureContext &&
      h("p.alert.warn", {}, "This connection is not encrypted: the network can see the password."),
    field("User", h("input", { ...user, required: true })),
    field("Password", h("input", { ...password, required: true, autofocus: true })),
    h("button.primary", {}, "Sign in"),
    wasRefused && h("p.alert.bad", { role: "alert" }, "The user or the password is wrong."),
  );
}
