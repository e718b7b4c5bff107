//! Generates the ONNX messages. `protox` parses the definition, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../proto/onnx.proto");
    let descriptors = protox::compile(["onnx.proto"], ["../proto"])?;
    prost_build::Config::new().bytes(["."]).compile_fds(descriptors)?;
    Ok(())
}
