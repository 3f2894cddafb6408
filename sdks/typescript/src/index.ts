export { CriticalDivergenceError, UnapprovedToolError } from "./errors.js";
export type { Middleware } from "./integrations/vercel.js";
export { type Exchange, Monitor, type MonitorOptions } from "./monitor.js";
export type { MessagesHandler, PromptHandler } from "./probes/handler.js";
export type { ProbeMessage, ProbeTool } from "./probes/play.js";
export { type Context, context, isProbe, type Labels } from "./scope.js";
