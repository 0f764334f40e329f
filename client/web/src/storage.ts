// Values that outlast a reload. A browser may forbid storage, and they then last until the next.

const fallback = new Map<string, string>();

export function load(name: string): string | undefined {
  try {
    return localStorage.getItem(`gpuyard.${name}`) ?? fallback.get(name);
  } catch {
    return fallback.get(name);
  }
}

export function save(name: string, value: string): void {
  fallback.set(name, value);
  try {
    localStorage.setItem(`gpuyard.${name}`, value);
  } catch {
    // The fallback has it.
  }
}
