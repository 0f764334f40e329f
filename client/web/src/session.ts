// Who is looking, and what they may do. The server checks each action again.
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Server } from "./types";

export class Session {
  readonly user: string;
  readonly role: string;

  constructor(readonly servers: Server[]) {
    const server = servers.find((it) => it.state !== "unreachable") ?? servers[0];
    this.user = server?.user ?? "";
    this.role = server?.role ?? "";
  }

  get isAdmin(): boolean {
    return this.role === "admin";
  }

  get isUser(): boolean {
    return this.isAdmin || this.role === "user";
  }

  /** A guest has another name on each node of a cluster. */
  owns(owner: string): boolean {
    return this.isUser && this.servers.some((it) => it.user === owner);
  }

  mayEnd(owner: string): boolean {
    return this.isAdmin || this.owns(owner);
  }
}

export const SessionContext = createContext(new Session([]));

export const useSession = () => useContext(SessionContext);
