//! Generates the gRPC code. `protox` parses the definition, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../proto");
    let descriptors = protox::compile(["moose.proto"], ["../proto"])?;
    tonic_prost_build::configure()
        .bytes(".")
        .build_transport(false)
        .codec_path("crate::net::Codec")
        .compile_fds(descriptors)?;
    Ok(())
}
