/** Limits on what the SDK keeps and sends. docs/typescript.md lists them for users. */

export const MIB = 1024 * 1024;

/** An id, or the name of an agent, a model or a tool. */
export const NAME_CHARS = 256;
/** What the server keeps of one text. */
export const STORED_TEXT_CHARS = 256_000;
/** What is sent of one. It is more, so that the server masks a secret whole before it cuts the text there. */
export const TEXT_CHARS = 1_000_000;
export const ERROR_CHARS = 1_000;
/** From this length, base64 that is not in a data: URL is taken for media. */
export const MEDIA_CHARS = 8_192;
export const NESTING = 60;

export const TOOLS = 1_000;
export const TOOLS_BYTES = MIB;
/** Past this an event loses its oldest messages. The server escapes them again, and stores twice as much at most. */
export const ROOM_BYTES = 3 * MIB;
export const EVENT_BYTES = 6 * MIB;
/** What is read of one model's reply. */
export const REPLY_BYTES = 64 * MIB;

export const QUEUE_EVENTS = 50_000;
export const QUEUE_BYTES = 64 * MIB;
/** The agents whose status is kept, which is the most that the server takes in one question. */
export const AGENTS = 1_000;
/** The model calls under way that are reported at exit, if the app has abandoned them. */
export const OPEN_CALLS = 10_000;
