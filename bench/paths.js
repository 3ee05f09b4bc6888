import { fileURLToPath } from 'node:url';

/** An absolute path, from one relative to bench/. */
export const benchPath = (relative) => fileURLToPath(new URL(relative, import.meta.url));

export const PYTHON = benchPath('.venv/bin/python');
