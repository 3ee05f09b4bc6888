/** What the running thread can do about the core that it is on. */
export interface Cores {
  current(): number;
  /** Lets another thread have this core, if one is waiting for it. */
  yield(): void;
  /** Moves to a permitted core that is not among these, if there is one. The system may move the thread again. */
  leave(taken: Iterable<number>): void;
}
