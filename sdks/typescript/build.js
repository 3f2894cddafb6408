// Node loads the CommonJS build for both `import` and `require`, so that an app has one set of contexts and one class
// of each error. The ES modules are for bundlers.
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, rmSync, writeFileSync } from "node:fs";

function compile(...options) {
  const command = ["node_modules/typescript/bin/tsc", "--project", "tsconfig.build.json", ...options];
  execFileSync(process.execPath, command, { stdio: "inherit" });
}

rmSync("dist", { recursive: true, force: true });
compile("--outDir", "dist/cjs", "--module", "commonjs", "--declaration");
compile("--outDir", "dist/esm", "--module", "es2022", "--noCheck");
writeFileSync("dist/cjs/package.json", '{ "type": "commonjs" }\n');
if (existsSync("../../LICENSE")) copyFileSync("../../LICENSE", "dist/LICENSE");
