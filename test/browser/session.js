// One Chromium for a file of tests, with sites and pages that last for one test.

import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';
import { fromRoot } from '../support/process.js';
import { launchChromium, openPage, serveFolder } from './chromium.js';

export async function site(folder, options) {
  const { url, close } = await serveFolder(folder, options);
  onTestFinished(close);
  return url;
}

/** An async call starts one more worker, and may end before that one is running. */
export const expectWorkers = (page, count) => expect.poll(() => page.workers().length, { timeout: 30_000 }).toBe(count);

export function useChromium(args) {
  let browser;
  beforeAll(async () => {
    browser = await launchChromium(args);
  });
  afterAll(() => browser.close());

  async function visit(url) {
    const page = await openPage(browser, url);
    onTestFinished(() => page.close());
    return page;
  }

  /** An empty page of the repository, in which `load('swiglu')` imports the library. */
  const blankPage = async (options) => visit(`${await site(fromRoot(''), options)}test/browser/blank.html`);
  return { visit, blankPage };
}
