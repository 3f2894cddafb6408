export { CriticalDivergenceError, UnapprovedToolError } from "./errors.js";
