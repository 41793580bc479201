apiVersion: v2
name: shop
version: 1.0.0
description: A chart with a site value and a generated password
