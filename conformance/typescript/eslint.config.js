// ESLint skips files above its working directory, so `npm run lint` runs it from the repository's root.
// typescript-eslint needs TypeScript 6's API, so that has the name `typescript`, and `tsc` is `@typescript/native`.

import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import tseslint from "typescript-eslint";

export default defineConfig(
  js.configs.recommended,
  {
    files: ["**/*.ts"],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
  { files: ["gateway/assets/*.js"], languageOptions: { globals: globals.browser } },
);
