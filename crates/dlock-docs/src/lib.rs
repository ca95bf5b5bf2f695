//! Makes each Rust block in the README and in `docs/` a doctest.

macro_rules! pages {
    ($($module:ident $path:literal)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            mod $module {}
        )*

        #[test]
        fn every_page_is_listed() {
            for page in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs")).unwrap() {
                let path = format!("docs/{}", page.unwrap().file_name().display());
                assert!(!path.ends_with(".md") || [$($path),*].contains(&&*path), "{path} is missing");
            }
        }
    };
}

pages! {
    readme "README.md"
    architecture "docs/architecture.md"
    cli "docs/cli.md"
    etcd "docs/etcd.md"
    guarantees "docs/guarantees.md"
    guide "docs/guide.md"
    interop "docs/interop.md"
    mysql "docs/mysql.md"
    performance "docs/performance.md"
    redis "docs/redis.md"
    testing "docs/testing.md"
    writing_a_backend "docs/writing-a-backend.md"
    zookeeper "docs/zookeeper.md"
}
