//! Generates the gRPC code. `protox` parses the definition, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../proto");
    let mut descriptors = protox::compile(["moose.proto"], ["../proto"])?;
    // `net/frames.rs` carries this one, with fewer copies.
    let services = descriptors.file.iter_mut().flat_map(|file| &mut file.service);
    services.for_each(|service| service.method.retain(|method| method.name() != "Run"));
    tonic_prost_build::configure()
        .bytes(".")
        .build_transport(false)
        .codec_path("crate::net::Codec")
        .compile_fds(descriptors)?;
    Ok(())
}
