/** The least time that this machine could take for a cell, from ceilings measured between the turns. */
export class Limit {
  #process;
  #operations;
  #bytes;
  #peak = 0;
  #bandwidth = 0;

  /** `routes` has each token's experts: a mixture reads only those that the batch chooses. */
  constructor({ process, info }, { dModel, dHidden, experts = 1 }, routes) {
    const choices = routes.flat().map(({ expert }) => expert);
    this.#process = process;
    this.#operations = 6 * dModel * dHidden * choices.length;
    this.#bytes = Math.round((info.bytes * new Set(choices).size) / experts);
  }

  /** Keeps the best reading of each. A ceiling that is far from binding is measured only once. */
  async measure() {
    const [arithmetic, memory] = [this.#operations / this.#peak, this.#bytes / this.#bandwidth];
    if (2 * arithmetic >= memory) this.#peak = Math.max(this.#peak, await this.#process.ask('peak'));
    if (2 * memory >= arithmetic) {
      this.#bandwidth = Math.max(this.#bandwidth, await this.#process.ask('bandwidth', { bytes: this.#bytes }));
    }
  }

  get summary() {
    const [arithmetic, memory] = [this.#operations / this.#peak, this.#bytes / this.#bandwidth];
    return {
      ms: 1e3 * Math.max(arithmetic, memory),
      bound: arithmetic > memory ? 'arithmetic' : 'memory',
      peak: this.#peak,
      bandwidth: this.#bandwidth,
    };
  }
}
