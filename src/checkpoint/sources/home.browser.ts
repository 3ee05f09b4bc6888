import type * as Node from './home.js';

export const savedToken: typeof Node.savedToken = async () => undefined;
