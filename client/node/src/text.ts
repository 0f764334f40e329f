// Text for people.

/** Other users choose some of what is shown, which must not steer the terminal. */
export function printable(text: string): string {
  const escape = (letter: string) => `\\x${letter.charCodeAt(0).toString(16).padStart(2, "0")}`;
  return text.replace(/\p{Cc}/gu, escape);
}

export function sizeText(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  if (power === 0) return `${bytes} B`;
  return `${(bytes / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB`;
}

export function secondsText(seconds: number): string {
  if (seconds >= 1) return `${seconds.toFixed(2)} s`;
  return `${(seconds * 1000).toFixed(seconds >= 0.01 ? 1 : 2)} ms`;
}

/** Aligned columns, without those that are blank throughout. Empty if there are no rows. */
export function table(rows: readonly Record<string, string>[]): string {
  const headings = Object.keys(rows[0] ?? {}).filter((heading) => rows.some((row) => row[heading]));
  const grid = [headings, ...rows.map((row) => headings.map((name) => printable(row[name]!)))];
  const widths = headings.map((_, column) =>
    grid.reduce((widest, cells) => Math.max(widest, cells[column]!.length), 0),
  );
  const line = (cells: string[]) => cells.map((cell, column) => cell.padEnd(widths[column]!));
  return grid.map((cells) => line(cells).join("  ").trimEnd()).join("\n");
}
