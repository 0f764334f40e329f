const MAX_REMEMBERED = 1000;

/** Shows each distinct warning once, so that a loop does not fill the terminal. */
export function warnOnce(): (warning: string) => void {
  const shown = new Set<string>();
  return (warning) => {
    if (shown.has(warning)) return;
    if (shown.size >= MAX_REMEMBERED) shown.clear();
    shown.add(warning);
    process.emitWarning(warning, "GpuyardWarning");
  };
}
