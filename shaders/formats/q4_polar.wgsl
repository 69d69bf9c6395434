// With the QJL correction off.

#import polar

fn decode(block: u32, part: u32) -> Unit {
    return decode_codes(block, part);
}

fn levels(unit: Unit, quad: u32) -> vec4f {
    return centroids(unit, quad);
}
