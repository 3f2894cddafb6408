/** What a process keeps for one server and key. Monitors share it, so an app may make one for each request. */

import { Continuations } from "./calls/continuations.js";
import { Api } from "./delivery/api.js";
import { deliverAtExit } from "./delivery/exit.js";
import { Sender } from "./delivery/sender.js";
import { StatusPoller } from "./status/poller.js";

export interface Connection {
  readonly api: Api;
  readonly sender: Sender;
  readonly poller: StatusPoller;
  readonly continuations: Continuations;
}

const connections = new Map<string, Connection>();

export function connectionTo(url: string, apiKey: string | undefined): Connection {
  const key = JSON.stringify([url, apiKey]);
  let connection = connections.get(key);
  if (!connection) {
    const api = new Api(url, apiKey);
    connection = { api, sender: new Sender(api), poller: new StatusPoller(api), continuations: new Continuations() };
    connections.set(key, connection);
    deliverAtExit(connection);
  }
  return connection;
}
