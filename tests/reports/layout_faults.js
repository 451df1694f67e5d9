// Return what is wrong with the page's layout, measured on the boxes of the text that is drawn.
() => {
  for (const details of document.querySelectorAll("details")) details.open = true;
  const SLACK = 1.5;
  const width = document.documentElement.clientWidth;
  const faults = [];
  if (document.documentElement.scrollWidth > width) faults.push("the page is wider than the screen");
  const boxesOf = (node, start, end) => {
    const range = new Range();
    range.setStart(node, start);
    range.setEnd(node, end);
    return [...range.getClientRects()].filter(box => box.width > 0);
  };
  const drawn = [];
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const text = node.data.trim().slice(0, 40);
    if (!text) continue;
    const cell = node.parentElement.closest("td, th, svg, body").getBoundingClientRect();
    // A marked difference may be only a part of a word.
    const wholeWords = (node.parentElement.closest("td") ?? node).textContent.split(/\s+/);
    // Spaces may hang over the end of a line, so only the words are measured.
    for (const word of node.data.matchAll(/\S+/g)) {
      const boxes = boxesOf(node, word.index, word.index + word[0].length);
      const length = boxes.reduce((sum, box) => sum + box.width, 0);
      // A phone has room for a whole line. Wider screens have columns, which must fit a usual word.
      const mustFit = width < 400 ? 280 : 90;
      if (boxes.length > 1 && length < mustFit && /^\w+$/.test(word[0]) && wholeWords.includes(word[0])) faults.push(`chopped: ${word[0]}`);
      for (const box of boxes) {
        if (box.left < cell.left - SLACK || box.right > Math.min(cell.right, width) + SLACK) faults.push(`overflows: ${text}`);
        if (box.height < 9) faults.push(`too small: ${text}`);
        // A line's box is higher than its letters, so only its middle counts.
        drawn.push({text, left: box.left, right: box.right, top: box.top + box.height / 4, bottom: box.bottom - box.height / 4});
      }
    }
  }
  drawn.sort((first, second) => first.top - second.top);
  drawn.forEach((box, index) => {
    for (let next = index + 1; next < drawn.length && drawn[next].top < box.bottom; next++) {
      const other = drawn[next];
      if (Math.min(box.right, other.right) - Math.max(box.left, other.left) > SLACK) faults.push(`overlap: ${box.text} | ${other.text}`);
    }
  });
  return [...new Set(faults)];
}
