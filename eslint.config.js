import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["target", "**/build", "sidecar", "client/dist", "**/.wrangler"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  { files: ["dashboard/**", "tests/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
