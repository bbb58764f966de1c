//! A path as the most lenient upstream might read it. Paths are forwarded untouched, so every
//! judgement about one is made on this reading.

use percent_encoding::percent_decode_str;

/// The segments, decoded, without empty ones or `;parameters`.
pub(crate) fn segments(path: &str) -> Vec<String> {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let bare = decoded.split(['/', '\\']).filter_map(|segment| segment.split(';').next());
    bare.filter(|segment| !segment.is_empty()).map(str::to_owned).collect()
}

/// Whether no reading of the path climbs out of where it seems to point.
pub(super) fn is_plain(path: &str) -> bool {
    let could_hide_dots = path.contains(['.', '%']);
    path.starts_with('/')
        && !(could_hide_dots && segments(path).iter().any(|segment| is_dot_segment(segment)))
}

/// `segment` is decoded once more, as it would be by a second proxy in front of the upstream.
fn is_dot_segment(segment: &str) -> bool {
    let is_dots = |segment: &str| matches!(segment, "." | "..");
    is_dots(segment) || (segment.contains('%') && segments(segment).iter().any(|part| is_dots(part)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dot_segments_are_found_however_they_are_spelled() {
        for path in [
            "/a/../b",
            "/a/%2e%2E/b",
            "/a/..;x/b",
            "/a%2F..%2Fb",
            "/a\\..\\b",
            "/.",
            "*",
            "/a/%252e%252e/b",
            "/a/..%252fb",
        ] {
            assert!(!is_plain(path), "{path}");
        }
        for path in ["/", "/a.b/c..d", "/.well-known/ucp", "/listings/a%20b"] {
            assert!(is_plain(path), "{path}");
        }
    }
}
