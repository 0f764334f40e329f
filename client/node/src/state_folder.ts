// The small files that all of a user's gpuyard clients share.
import { randomUUID } from "node:crypto";
import { link, mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, isAbsolute, join } from "node:path";

function homeFolder(): string {
  try {
    return homedir();
  } catch {
    return ""; // A container's user may have no entry in /etc/passwd.
  }
}

/** A path in the clients' state folder. Undefined if the user has no such folder. */
export function statePath(...parts: string[]): string | undefined {
  const base = [process.env.XDG_STATE_HOME ?? "", join(homeFolder(), ".local/state")].find(
    (folder) => isAbsolute(folder),
  );
  return base && join(base, "gpuyard/client", ...parts);
}

/** A link never replaces a file, so of several processes that try at once, the first wins. */
async function create(path: string, line: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const temporary = `${path}.${randomUUID()}`;
  try {
    await writeFile(temporary, `${line}\n`, { mode: 0o600, flag: "wx", flush: true });
    await link(temporary, path);
  } finally {
    await rm(temporary, { force: true });
  }
}

/** Reads a file of one line, which is first made if it is missing. Undefined if that fails. */
export async function readOrCreate(
  path: string | undefined,
  firstLine: string,
): Promise<string | undefined> {
  if (path === undefined) return undefined;
  const read = () => readFile(path, "utf8").catch(() => undefined);
  // Whether this process made the file, another one did, or none could, the second read tells.
  const text = (await read()) ?? (await create(path, firstLine).then(read, read));
  return text?.trim();
}
