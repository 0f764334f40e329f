// The side socket on which a server learns which user a local client is (docs/api.md).
import { connect, type Socket } from "node:net";

const GREETING = /^gpuyard-local 1 ([\x21-\x7e]+)\n/;
const MAX_GREETING_LENGTH = 1024;
const GREETING_TIMEOUT_MS = 2000;

/** The token is good for as long as the socket is open. */
export interface LocalSession {
  readonly token: string;
  readonly socket: Socket;
}

/** Resolves to undefined if the server is on another machine, or out of reach in any other way. */
export function openLocalSession(instanceId: string): Promise<LocalSession | undefined> {
  if (process.platform !== "linux" || !/^[0-9a-f]{1,64}$/.test(instanceId))
    return Promise.resolve(undefined);
  return new Promise((resolve) => {
    const socket = connect(`\0gpuyard/${instanceId}`).setEncoding("latin1");
    // The immediate lets a greeting be read that came while the event loop was blocked.
    let greeted = false;
    const giveUp = () => setImmediate(() => greeted || socket.destroy());
    const timer = setTimeout(giveUp, GREETING_TIMEOUT_MS);
    let received = "";
    socket.on("data", (text: string) => {
      if (greeted) return;
      received += text;
      const token = GREETING.exec(received)?.[1];
      if (token !== undefined) {
        greeted = true;
        clearTimeout(timer);
        resolve({ token, socket: socket.unref() });
      } else if (received.includes("\n") || received.length > MAX_GREETING_LENGTH) {
        socket.destroy();
      }
    });
    socket.on("error", () => socket.destroy());
    socket.on("close", () => {
      clearTimeout(timer);
      resolve(undefined);
    });
  });
}

/** Whether that server's local socket is within reach. */
export function servesHere(instanceId: string): Promise<boolean> {
  if (process.platform !== "linux" || !/^[0-9a-f]{1,64}$/.test(instanceId))
    return Promise.resolve(false);
  return new Promise((resolve) => {
    const socket = connect(`\0gpuyard/${instanceId}`, () => {
      socket.destroy();
      resolve(true);
    });
    // EAGAIN means that its queue is full.
    socket.on("error", ({ code }: NodeJS.ErrnoException) => resolve(code === "EAGAIN"));
  });
}
