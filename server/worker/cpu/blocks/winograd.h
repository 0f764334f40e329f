// The transforms of Winograd's F(2x2, 3x3), with a channel in each lane. Part of block_loops.cc.

namespace gpuyard::server::HWY_NAMESPACE {

HWY_FLATTEN inline void WinogradInput(const std::array<const float*, kWinogradPoints>& pixels,
                                      int64_t channels, float* to, int64_t point_pitch) {
  using V = Vector<float>;
  const Tag<float> tag;
  const auto mix = [](V a, V b, V c, V d, const auto& put) HWY_ATTR {
    put(0, hn::Sub(a, c));
    put(1, hn::Add(b, c));
    put(2, hn::Sub(c, b));
    put(3, hn::Sub(b, d));
  };
  // The last vector may overlap the one before it.
  for (int64_t next = 0; next < channels; next += kLanesOf<float>) {
    const int64_t at = std::min(next, channels - kLanesOf<float>);
    V rows[4][4];
    Unrolled<4>([&](int i) HWY_ATTR {
      const auto pixel = [&](int j) HWY_ATTR { return hn::LoadU(tag, pixels[4 * i + j] + at); };
      mix(pixel(0), pixel(1), pixel(2), pixel(3), [&](int j, V v) HWY_ATTR { rows[i][j] = v; });
    });
    Unrolled<4>([&](int j) HWY_ATTR {
      mix(rows[0][j], rows[1][j], rows[2][j], rows[3][j],
          [&](int i, V v) HWY_ATTR { hn::StoreU(v, tag, to + (4 * i + j) * point_pitch + at); });
    });
  }
}

HWY_FLATTEN inline void WinogradFilters(const float* taps, int64_t tap_pitch, int64_t count,
                                        float* to, int64_t point_pitch) {
  using V = Vector<float>;
  const Tag<float> tag;
  const auto mix = [&](V a, V b, V c, const auto& put) HWY_ATTR {
    const V half = hn::Set(tag, 0.5F);
    const V ends = hn::Mul(hn::Add(a, c), half);
    put(0, a);
    put(1, hn::MulAdd(b, half, ends));
    put(2, hn::NegMulAdd(b, half, ends));
    put(3, c);
  };
  for (int64_t at = 0; at < count; at += kLanesOf<float>) {
    V rows[3][4];
    Unrolled<3>([&](int i) HWY_ATTR {
      const auto tap = [&](int j)
                           HWY_ATTR { return hn::LoadU(tag, taps + (3 * i + j) * tap_pitch + at); };
      mix(tap(0), tap(1), tap(2), [&](int j, V v) HWY_ATTR { rows[i][j] = v; });
    });
    Unrolled<4>([&](int j) HWY_ATTR {
      mix(rows[0][j], rows[1][j], rows[2][j],
          [&](int i, V v) HWY_ATTR { hn::StoreU(v, tag, to + (4 * i + j) * point_pitch + at); });
    });
  }
}

HWY_FLATTEN inline bool WinogradOutput(const WinogradTiles& tiles) {
  using V = Vector<float>;
  constexpr int64_t kLanes = kLanesOf<float>;
  const Tag<float> tag;
  const auto mix = [](V a, V b, V c, V d, const auto& put) HWY_ATTR {
    put(0, hn::Add(hn::Add(a, b), c));
    put(1, hn::Sub(hn::Sub(b, c), d));
  };
  V nan_if_not_finite = hn::Zero(tag);
  const float* sums = tiles.sums;
  for (const std::array<int64_t, 4>& places : tiles.places) {
    for (int64_t at = 0; at < tiles.columns; at += kLanes) {
      const int64_t count = tiles.columns - at;
      const auto load = [&](const float* from) HWY_ATTR {
        return count >= kLanes ? hn::LoadU(tag, from + at) : hn::LoadN(tag, from + at, count);
      };
      const auto finish = [&](int64_t place, V y) HWY_ATTR {
        if (place < 0) return;
        nan_if_not_finite = hn::Or(nan_if_not_finite, hn::Sub(y, y));
        if (tiles.bias != nullptr) y = hn::Add(y, load(tiles.bias));
        if (tiles.residual != nullptr) y = hn::Add(y, load(tiles.residual + place));
        if (tiles.relu) y = AtLeast(y, 0);
        if (count >= kLanes) return hn::StoreU(y, tag, tiles.y + place + at);
        hn::StoreN(y, tag, tiles.y + place + at, count);
      };
      V rows[4][2];
      Unrolled<4>([&](int i) HWY_ATTR {
        const auto sum = [&](int j) HWY_ATTR {
          return hn::LoadU(tag, sums + (4 * i + j) * tiles.point_pitch + at);
        };
        mix(sum(0), sum(1), sum(2), sum(3), [&](int j, V v) HWY_ATTR { rows[i][j] = v; });
      });
      Unrolled<2>([&](int j) HWY_ATTR {
        mix(rows[0][j], rows[1][j], rows[2][j], rows[3][j],
            [&](int i, V v) HWY_ATTR { finish(places[2 * i + j], v); });
      });
    }
    sums += tiles.tile_pitch;
  }
  return hn::AllFalse(tag, hn::IsNaN(nan_if_not_finite));
}

}  // namespace gpuyard::server::HWY_NAMESPACE
