-- Runs once, when MySQL starts on an empty volume.
CREATE USER 'maxwell'@'%' IDENTIFIED BY 'maxwell';
GRANT ALL ON maxwell.* TO 'maxwell'@'%';
GRANT SELECT, REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO 'maxwell'@'%';

CREATE DATABASE store CHARACTER SET utf8mb4;
CREATE TABLE store.product (
  id    BIGINT PRIMARY KEY,
  name  VARCHAR(100) NOT NULL,
  price DECIMAL(12, 2) NOT NULL
);
INSERT INTO store.product VALUES (1, 'cast iron teapot', 39.90), (2, 'bamboo tray', 12.50);
