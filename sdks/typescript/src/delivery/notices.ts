/** What the SDK logs. It never passes on an error's message, which may quote a prompt or a key. */

const QUIET_MS = 300_000;
const MOST = 100;
const said = new Map<string, number>();

/** The same words come once in five minutes at most. */
export function notice(words: string): void {
  if (Date.now() - (said.get(words) ?? -QUIET_MS) < QUIET_MS) return;
  if (said.size >= MOST) said.clear();
  said.set(words, Date.now());
  try {
    console.warn(`Keelwatch: ${words}`);
  } catch {
    // Test runners make the console throw once a test is over.
  }
}
