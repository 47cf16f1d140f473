// Makes the pictures in docs/images/ from the real clients, with a scripted model: `node pictures.js`.

import { launch } from "./canvas-browser.js";
import { takeCanvasPictures } from "./canvas-pictures.js";
import { takeTerminalPicture } from "./terminal-picture.js";
import { ROOT } from "./world.js";

const browser = await launch();
try {
  for (const take of [takeTerminalPicture, takeCanvasPictures]) await take(browser, `${ROOT}/docs/images`);
} finally {
  await browser.close();
}
