module github.com/shunt-cdc/shunt/gen

go 1.26.0
