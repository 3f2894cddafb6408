import { clearTimeout, setTimeout } from "node:timers";

/** Whether `work` was done in time. The process stays alive meanwhile, since the app is waiting. */
export function within(ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(() => resolve(false), Math.min(ms, 2 ** 31 - 1));
    const done = () => {
      clearTimeout(timer);
      resolve(true);
    };
    work.then(done, done);
  });
}

/** A pause of the SDK's own, during which the process may exit. */
export function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms).unref());
}
