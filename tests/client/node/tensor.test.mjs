// Arrays in this process. No server is needed.
import assert from "node:assert/strict";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import { tensor } from "gpuyard";

test("values choose a dtype and a shape", () => {
  for (const [values, dtype, shape] of [
    [1.5, "float32", []],
    [[[1, 2, 3]], "float32", [1, 3]],
    [[1n], "int64", [1]],
    [[true, false], "bool", [2]],
    [[], "float32", [0]],
    [[[], []], "float32", [2, 0]],
  ]) {
    const made = tensor(values);
    assert.deepEqual([made.dtype, made.shape, made.toArray()], [dtype, shape, values]);
  }
  assert.equal(tensor([Int32Array.of(1), Int32Array.of(2)]).dtype, "int32");
  assert.equal(tensor(Buffer.from("ab")).dtype, "uint8");
  assert.equal(tensor(runInNewContext("new Float64Array(2)")).dtype, "float64");
});

test("a typed array is shared unless it must be converted", () => {
  const data = Float32Array.of(0, 1, 2, 3, 4).subarray(1);
  const [shared, converted] = [tensor(data, [2, 2]), tensor({ data, shape: [4] }, [2, 2], "int32")];
  data[0] = 9;
  assert.deepEqual(shared.toArray().flat(), [9, 2, 3, 4]);
  assert.deepEqual(converted.data, Int32Array.of(1, 2, 3, 4));
});

test("what would lose data or has no shape is refused", () => {
  const cyclic = [];
  cyclic.push(cyclic);
  for (const [args, message] of [
    [[[2 ** 53], undefined, "int64"], /safe range.*bigint/],
    [[Float64Array.of(-(2 ** 60)), undefined, "int64"], /safe range/],
    [[[2n ** 63n]], /does not fit in int64/],
    [[[1.5], undefined, "int32"], /whole numbers/],
    [[[256], undefined, "uint8"], /0 to 255/],
    [[Uint8Array.of(2), undefined, "bool"], /0 to 1/],
    [[[[1, 2], [3]]], /ragged/],
    [[[1, [2]]], /ragged/],
    [[["1"]], /not '1'/],
    [[new Array(2)], /not undefined/],
    [[null], /not null/],
    [[cyclic], /at most 16 dimensions/],
    [[[-1n], undefined, "uint64"], /does not fit in uint64/],
    [
      [
        [1, 2, 3],
        [2, 2],
      ],
      /needs 4 elements, but there are 3/,
    ],
    [[[1], [-1]], /sizes of 0 or more/],
    [[[1], [1], "float"], /unknown dtype 'float'/],
  ]) {
    assert.throws(() => tensor(...args), {
      name: "InvalidArgumentError",
      message,
    });
  }
});

test("bfloat16 is the top half of a float32", () => {
  const bits = Uint16Array.from({ length: 65536 }, (_, index) => index);
  const expected = new Float32Array(Uint32Array.from(bits, (half) => half << 16).buffer);
  assert.deepEqual(tensor(bits, undefined, "bfloat16").toArray(), [...expected]);
});

test("float16 has its known values", () => {
  const values = [1, -2, 65504, 2 ** -24, -0, Infinity, NaN];
  const made = tensor(values, undefined, "float16");
  assert.deepEqual([...made.data], [0x3c00, 0xc000, 0x7bff, 1, 0x8000, 0x7c00, 0x7e00]);
  assert.deepEqual(tensor(made, undefined, "float64").toArray(), values);
  assert.deepEqual(tensor([65519, 65520, 1e9], undefined, "float16").toArray(), [
    65504,
    Infinity,
    Infinity,
  ]);
});

for (const [dtype, finiteCount] of [
  ["float16", 0x7c00],
  ["bfloat16", 0x7f80],
]) {
  test(`${dtype} rounds to the nearest value, and ties to even`, () => {
    const bits = Uint16Array.from({ length: finiteCount }, (_, index) => index);
    const values = tensor(bits, undefined, dtype).toArray();
    const between = (share) => {
      const points = values.slice(1).map((next, i) => values[i] + (next - values[i]) * share);
      return tensor(points, undefined, dtype).data;
    };
    assert.deepEqual(between(0), bits.slice(0, -1));
    assert.deepEqual(between(0.499), bits.slice(0, -1));
    assert.deepEqual(
      between(0.5),
      bits.slice(0, -1).map((low) => low + (low % 2)),
    );
    assert.deepEqual(between(0.501), bits.slice(1));
  });
}

test("typed arrays and tensors keep their values in a list, in any order", () => {
  const [time, odd] = [1700000001.5, 2n ** 53n + 1n];
  for (const [parts, dtype, values] of [
    [[Float64Array.of(time)], "float64", [[time]]],
    [[BigInt64Array.of(odd), [2]], "int64", [[odd], [2n]]],
    [[Float32Array.of(0.5), Float64Array.of(time)], "float64", [[0.5], [time]]],
    [[[0.1], Float64Array.of(time)], "float64", [[0.1], [time]]],
    [[Float32Array.of(0.5), Int32Array.of(16777217)], "float64", [[0.5], [16777217]]],
    [[Uint8Array.of(200), Int8Array.of(-1)], "int16", [[200], [-1]]],
    [[tensor(time, [], "float64"), 1], "float64", [time, 1]],
    [
      [tensor([1.5], [1], "float16"), tensor([2 ** 100], [1], "bfloat16")],
      "float32",
      [[1.5], [2 ** 100]],
    ],
    [
      [{ data: Int32Array.of(1, 2), shape: [2, 1] }, [[3], [4]]],
      "int32",
      [
        [[1], [2]],
        [[3], [4]],
      ],
    ],
    [[1, odd], "int64", [1n, odd]],
    [[Uint32Array.of(16777217), Int16Array.of(-3)], "int64", [[16777217n], [-3n]]],
    [[BigUint64Array.of(2n ** 64n - 1n), Uint16Array.of(7)], "uint64", [[2n ** 64n - 1n], [7n]]],
    [[true, 2], "float32", [1, 2]],
  ]) {
    const [forwards, backwards] = [tensor(parts), tensor(parts.toReversed())];
    assert.deepEqual([forwards.dtype, forwards.toArray()], [dtype, values]);
    assert.deepEqual([backwards.dtype, backwards.toArray()], [dtype, values.toReversed()]);
  }
  assert.deepEqual(tensor([Uint16Array.of(0x3c00)], undefined, "float16").toArray(), [[1]]);
});

test("a list or an object that cannot be read exactly is refused", () => {
  const data = Float32Array.of(1, 2, 3, 4);
  for (const [value, message] of [
    [[BigInt64Array.of(1n), Float64Array.of(1)], /mixes int64 and float64/],
    [[BigUint64Array.of(1n), Int8Array.of(1)], /mixes uint64 and int8/],
    [[[1.5], Int32Array.of(1)], /whole numbers/],
    [[0.5, 2n ** 53n + 1n], /whole numbers/],
    [[2 ** 53, 1n], /safe range/],
    [[Float32Array.of(1), [16777217n]], /float32 cannot hold 16777217n/],
    [[1e300], /float32 cannot hold 1e\+300/],
    [[data, data.subarray(1)], /ragged/],
    [[tensor(data), tensor(data, [2, 2])], /ragged/],
    [[[], [1]], /ragged/],
    [[data, null], /not null/],
    [Object.assign([1], { 2: 3 }), /not undefined/],
    [{ data, dims: [2, 2] }, /a shape is a list/],
    [{ data, shape: [2, 2], stride: [1, 2], offset: 0 }, /row-major/],
  ]) {
    assert.throws(() => tensor(value), { reason: "INVALID_TENSOR", message });
  }
  assert.deepEqual(tensor({ data, shape: [2, 2], stride: [2, 1], offset: 0 }).data, data);
});
