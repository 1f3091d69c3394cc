// Runs commands on the server. Integers arrive as strings, so none is ever rounded.

/** The most that the server takes in one request. */
const BATCH = 100;
/** A read that takes longer than this is from a server that is as good as down. */
const READ_MILLIS = 10_000;
const ROLES = ["read", "write", "moderate", "admin"];

/** The password lives only here: in no cookie, storage or address. */
export const session = {
  /** @type {{user: string, password: string} | undefined} */
  credentials: undefined,
  role: "",
};

/** @param {"moderate" | "admin"} role */
export const may = (role) => ROLES.indexOf(session.role) >= ROLES.indexOf(role);

export class Failure extends Error {
  /** @param {string} code An error reply's first word, an HTTP status, or `DOWN`. @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error */
export const asFailure = (error) =>
  error instanceof Failure ? error : new Failure("ERR", String(error));

/** @param {string[][]} commands @param {AbortSignal | undefined} signal @returns {Promise<any[]>} */
async function post(commands, signal) {
  const { response, text } = await fetch("api", {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Plaudit-Console": "1" },
    body: JSON.stringify({ ...session.credentials, commands }),
    signal,
  })
    .then(async (answer) => ({ response: answer, text: await answer.text() }))
    .catch(() => Promise.reject(new Failure("DOWN", "the server does not answer")));
  if (!response.ok) throw new Failure(String(response.status), text.trim());
  const { role, replies } = JSON.parse(text);
  session.role = role;
  const refusal = replies.find((/** @type {any} */ reply) => reply?.error)?.error;
  if (refusal) throw new Failure(refusal.split(" ")[0], refusal.replace(/^\S+ /, ""));
  return replies;
}

/** @param {string[][]} commands @param {() => AbortSignal | undefined} signal */
async function run(commands, signal) {
  const replies = [];
  for (let start = 0; start < commands.length; start += BATCH) {
    replies.push(...(await post(commands.slice(start, start + BATCH), signal())));
  }
  return replies;
}

/** Gives each command's reply, or throws the first refusal. @param {string[][]} commands */
export const read = (...commands) => run(commands, () => AbortSignal.timeout(READ_MILLIS));

/** Like `read`, for commands that may take any time. @param {string[][]} commands */
export const perform = (...commands) => run(commands, () => undefined);
