// The 16-bit float formats, which JavaScript holds as their bits in a Uint16Array.

export class HalfFormat {
  readonly #fractionBits: number;
  /** The bits of 1 in the exponent field, which is also the implied leading digit. */
  readonly #unit: number;
  readonly #minExponent: number;
  readonly #infinity: number;

  constructor(exponentBits: number) {
    this.#fractionBits = 15 - exponentBits;
    this.#unit = 2 ** this.#fractionBits;
    this.#minExponent = 2 - 2 ** (exponentBits - 1);
    this.#infinity = 0x8000 - this.#unit;
  }

  /** Rounds to the nearest value, and a tie to the even one. */
  encode(value: number): number {
    if (Number.isNaN(value)) return this.#infinity + this.#unit / 2;
    const sign = value < 0 || Object.is(value, -0) ? 0x8000 : 0;
    const size = Math.abs(value);
    if (size === Infinity) return sign + this.#infinity;
    // If log2 rounds across a power of two, `size` is so near it that both exponents agree.
    const exponent = Math.max(Math.floor(Math.log2(size)), this.#minExponent);
    const steps = size / 2 ** (exponent - this.#fractionBits);
    const nearest = steps % 1 === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps);
    return sign + Math.min((exponent - this.#minExponent) * this.#unit + nearest, this.#infinity);
  }

  decode(bits: number): number {
    const sign = bits & 0x8000 ? -1 : 1;
    const size = bits & 0x7fff;
    if (size >= this.#infinity) return size === this.#infinity ? sign * Infinity : NaN;
    const doublings = Math.max((size >> this.#fractionBits) - 1, 0);
    const steps = size - doublings * this.#unit;
    return sign * steps * 2 ** (this.#minExponent + doublings - this.#fractionBits);
  }
}
