import { wasmCaller } from '../machines/wasm.js';
import { serve } from './serve.js';

self.onmessage = ({ data }) => serve(data, wasmCaller(data.linkage.memory), (message) => postMessage(message));
