const MAX_EDIT_DISTANCE = 1500;

// The indexes of a longest common subsequence in each list, or null if the edit distance is too large.
// The variables a, b, d, k, x and y are named as in Myers (1986).
function findCommonIndexes(a, b) {
  const origin = MAX_EDIT_DISTANCE + 1;
  const furthestX = new Int32Array(2 * origin + 1);
  const trace = [];
  const isInsertion = (row, offset, k, d) => k === -d || (k !== d && row[offset + k - 1] < row[offset + k + 1]);

  function backtrack(x, y) {
    const commonIndexes = [new Set(), new Set()];
    for (let d = trace.length - 1; d >= 0; d--) {
      const k = x - y;
      const previousK = isInsertion(trace[d], d + 1, k, d) ? k + 1 : k - 1;
      const previousX = trace[d][d + 1 + previousK];
      while (x > previousX && y > previousX - previousK) {
        commonIndexes[0].add(--x);
        commonIndexes[1].add(--y);
      }
      [x, y] = [previousX, previousX - previousK];
    }
    return commonIndexes;
  }

  for (let d = 0; d <= MAX_EDIT_DISTANCE; d++) {
    trace.push(furthestX.slice(origin - d - 1, origin + d + 2));
    for (let k = -d; k <= d; k += 2) {
      let x = isInsertion(furthestX, origin, k, d) ? furthestX[origin + k + 1] : furthestX[origin + k - 1] + 1;
      while (x < a.length && x - k < b.length && a[x] === b[x - k]) x++;
      furthestX[origin + k] = x;
      if (x >= a.length && x - k >= b.length) return backtrack(a.length, b.length);
    }
  }
  return null;
}

// Splits each of two texts into [text, isChanged] segments: by word, or by line if the words differ too much.
function computeDiff(texts) {
  for (const pattern of [/ *(?:[\p{L}\p{N}_]+|[^ ])| +/gu, /.*\n|.+/g]) {
    const tokenLists = texts.map((text) => text.match(pattern) ?? []);
    const commonIndexes = findCommonIndexes(...tokenLists);
    if (commonIndexes) return tokenLists.map((tokens, side) => mergeTokens(tokens, commonIndexes[side]));
  }
  return texts.map((text) => [[text, true]]);
}

function mergeTokens(tokens, commonIndexes) {
  const segments = [];
  tokens.forEach((token, index) => {
    const isChanged = !commonIndexes.has(index);
    if (segments.at(-1)?.[1] === isChanged) segments.at(-1)[0] += token;
    else segments.push([token, isChanged]);
  });
  return segments;
}
