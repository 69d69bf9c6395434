// f16 `d`; 64 low bytes of indices; their ninth bits; 32 bytes of signs; a 4-bit step for each 32.

#include "signed_points.wgsl"

alias Point = u32;
const POINTS = 512u;

fn decode_run(low: u32, ninths: u32, signs: u32) -> vec4u {
    let i = unpack4xU8(low) | ((vec4u(ninths) << vec4u(8u, 7u, 6u, 5u)) & vec4u(256u));
    return with_signs(vec4u(point(i.x), point(i.y), point(i.z), point(i.w)), signs);
}

fn decode(block: u32, part: u32) -> Unit {
    let at = block + 2u + 8u * part;
    let ninths = load_byte(block + 66u + part);
    let signs = load4(block + 74u + 4u * part);
    let step = (load_byte(block + 106u + part / 2u) >> (part % 2u * 4u)) & 15u;
    let scale = vec2f(load_half(block) * f32(2u * step + 1u));
    return unit_of(decode_run(load4(at), ninths, signs), decode_run(load4(at + 4u), ninths >> 4u, signs >> 16u), scale);
}
