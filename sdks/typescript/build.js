// Node loads the CommonJS build for both `import` and `require`, so that an app has one set of contexts and one class
// of each error. The ES modules are for bundlers. `npm run lint` checks the types.
import { execSync } from "node:child_process";
import { copyFileSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";

// `npm pack` in a fresh checkout comes here with nothing installed, and passes on its own options, such as --dry-run.
const { version } = JSON.parse(readFileSync("package-lock.json", "utf8")).packages["node_modules/typescript"];
const compiler = existsSync("node_modules/typescript")
  ? "node node_modules/typescript/bin/tsc"
  : `npm exec --yes --prefer-offline --dry-run=false --global=false --package=typescript@${version} -- tsc`;

function compile(options) {
  // Nothing goes to the standard output, where `npm pack` names its tarball.
  execSync(`${compiler} --project tsconfig.build.json ${options}`, { stdio: ["ignore", 2, 2] });
}

rmSync("dist", { recursive: true, force: true });
compile("--outDir dist/cjs --module commonjs --declaration");
compile("--outDir dist/esm --module es2022");
writeFileSync("dist/cjs/package.json", '{ "type": "commonjs" }\n');
if (existsSync("../../LICENSE")) copyFileSync("../../LICENSE", "dist/LICENSE");
