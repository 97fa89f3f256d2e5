module.exports = require('tensorwire');
