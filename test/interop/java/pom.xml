<?xml version="1.0" encoding="UTF-8"?>
<!-- Only lists what MatrixPeer.java needs; ../matrix/java.js builds it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tensorwire</groupId>
  <artifactId>matrix-peer</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>com.baidu</groupId>
      <artifactId>brpc-java</artifactId>
      <version>3.0.2</version>
    </dependency>
    <dependency>
      <groupId>com.google.protobuf</groupId>
      <artifactId>protobuf-java</artifactId>
      <version>3.21.12</version>
    </dependency>
    <dependency>
      <groupId>com.google.protobuf</groupId>
      <artifactId>protoc</artifactId>
      <version>3.21.12</version>
      <type>exe</type>
      <classifier>${platform}</classifier>
    </dependency>
  </dependencies>
</project>
