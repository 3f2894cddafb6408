// One process for the tests that need no Keelwatch, since loading the model clients takes longer than most of them.
import { after } from "node:test";
import "./fixtures.js";
import "./clients.js";
import "./vercel.js";
import "./delivery.js";
import "./exit.js";
import { stopReceivers } from "./support/loopback.js";

after(stopReceivers);
