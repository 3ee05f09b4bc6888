import { installNodePeers } from './setup.js';

if (process.platform !== 'linux' || process.arch !== 'x64') {
  console.error(`The peers are built for linux-x64, and this is ${process.platform}-${process.arch}.`);
  process.exit(1);
}
installNodePeers();
// Only now do its imports exist.
await import('./command.js');
